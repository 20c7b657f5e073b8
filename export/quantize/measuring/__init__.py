"""Running a step graph on data, to see what values it takes."""
