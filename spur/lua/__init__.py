"""The Lua 5.4 runtime that Lua plugins share."""
