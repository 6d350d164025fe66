"""The tasks that classify each pixel: severity on leaves, and lesions alone."""
