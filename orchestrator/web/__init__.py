"""The web pages and their JSON API. They show patient data, so nothing is served without a login."""
