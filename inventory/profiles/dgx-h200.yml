extends: dgx-h100
product: '^(NVIDIA )?DGX[ _-]?H200'
selftest_floors: {bf16: 340, memory_read: 2700, memory_write: 2520}   # 60% of what an earlier build measured
