"""The API's OpenAPI description. Django's views describe themselves; the rest is written here."""
