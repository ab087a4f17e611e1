"""The plugin API: the operations a plugin may override, and how a backend is found."""
