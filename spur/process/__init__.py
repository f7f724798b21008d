"""Linux process plumbing that hook calls and step supervisors share."""
