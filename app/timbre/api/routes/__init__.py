"""One router per resource. A route validates its input, calls one service and converts the result."""
