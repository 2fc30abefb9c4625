"""Built-in recipes and studies: each file defines `get_config()`."""
