# Linux drivers for each CUDA release, from NVIDIA's toolkit release notes. Quote every version.

# The oldest driver that runs any toolkit of a family, through minor-version compatibility.
floors:
  "11": "450.80.02"
  "12": "525.60.13"
  "13": "580.65.06"

# The driver that gives a toolkit all its features. Newer drivers run older toolkits.
full_support:
  "11.0": "450.51.05"
  "11.1": "455.23"
  "11.2": "460.27.03"
  "11.3": "465.19.01"
  "11.4": "470.42.01"
  "11.5": "495.29.05"
  "11.6": "510.39.01"
  "11.7": "515.43.04"
  "11.8": "520.61.05"
  "12.0": "525.60.13"
  "12.1": "530.30.02"
  "12.2": "535.54.03"
  "12.3": "545.23.06"
  "12.4": "550.54.14"
  "12.5": "555.42.02"
  "12.6": "560.28.03"
  "12.8": "570.26"
  "12.9": "575.51.03"
  "13.0": "580.65.06"
  "13.1": "590.44.01"
  "13.2": "595.45.04"
  "13.3": "610"
  "13.4": "615"
