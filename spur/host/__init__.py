"""The plugin host: records, hook specs, the journal, a pure core and the shell around it."""
