"""The built-in checks, one module a subject. Every module here is loaded; there is no list to edit."""
