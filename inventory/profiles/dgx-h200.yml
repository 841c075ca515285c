extends: dgx-h100
product: '^(NVIDIA )?DGX[ _-]?H200'
