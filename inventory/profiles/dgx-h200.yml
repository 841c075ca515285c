extends: dgx-h100
product: '^(NVIDIA )?DGX[ _-]?H200'
selftest_floors: {bf16: 485, memory_read: 3800, memory_write: 3570}   # 85% of what an earlier build measured
