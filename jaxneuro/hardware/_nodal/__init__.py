"""Any flat netlist, by modified nodal analysis in double precision."""
