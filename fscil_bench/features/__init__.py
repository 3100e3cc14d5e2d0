"""From an image file to a stored feature: pictures, backbones, the store."""
