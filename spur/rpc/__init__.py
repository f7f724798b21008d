"""gRPC between the daemons, under mutual TLS."""
