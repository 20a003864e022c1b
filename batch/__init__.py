"""Everything that works on files: inputs, the output folder and its report, calibration, gold sets and detectors."""
