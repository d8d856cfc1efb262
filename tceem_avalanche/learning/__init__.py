"""From one experience to one record."""
