from routes_app.models.keys import ApiKey, EncryptionKey, IdempotencyKey, Scope
from routes_app.models.route import Route

__all__ = ["ApiKey", "EncryptionKey", "IdempotencyKey", "Route", "Scope"]
