"""The backend seam: the operations a plugin may override, and how a backend is found."""
