"""What transducer configs import from RETURNN."""
