"""Nipype plugins that fail promptly, keep within their resources and show progress."""
