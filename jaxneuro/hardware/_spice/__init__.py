"""SPICE's files: reading them safely, writing them, and running ngspice."""
