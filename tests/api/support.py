import uuid

MASK = "********"


def new_name():
    return f"n{uuid.uuid4().hex[:12]}"


def new_key(relay, scope="send", routes=None):
    reply = relay.post("/api/v1/api-keys", json={"name": "k", "scope": scope, "routes": routes})
    assert reply.status_code == 201, reply.text
    return reply.json()["key"]


def refusal(reply, status, code):
    """Checks that a reply is a whole problem of this kind, and returns its detail."""
    assert (reply.status_code, reply.headers.get("X-Relay-Error")) == (status, code), reply.text
    assert reply.headers["Content-Type"] == "application/problem+json"
    problem = reply.json()
    assert problem["status"] == status
    assert problem["detail"]
    assert problem["error"] == {"message": problem["detail"], "type": code}
    return problem["detail"]
