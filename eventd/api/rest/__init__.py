"""eventd's own HTTP API, under `/api/`. `client/routes.py` and `client/answers.py` lay it out."""
