"""The REST API for routes and keys, and the parts that every API view shares."""
