"""The plugins that come with Spur. They use only `spur.api`, as any other would."""
