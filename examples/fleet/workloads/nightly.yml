---
# The times are illustrative. `farfleet profile` measures your own.
version: 1
name: nightly
tasks:
  - name: finetune-llm
    memory_gb: 30
    seconds:
      H100-80GB: {3g: 502, 4g: 399, 7g: 268}
      A100-40GB: {7g: 487}
  - name: train-ranker
    memory_gb: 16
    seconds:
      H100-80GB: {2g: 411, 3g: 310, 4g: 259, 7g: 194}
      A100-40GB: {3g: 563, 4g: 471, 7g: 353}
      A30: {4g: 518}
  - name: train-detector
    memory_gb: 18
    seconds:
      H100-80GB: {2g: 454, 3g: 330, 4g: 268, 7g: 189}
      A100-40GB: {3g: 600, 4g: 487, 7g: 343}
      A30: {4g: 536}
  - name: embed-catalogue
    memory_gb: 8
    seconds:
      H100-80GB: {1g: 495, 2g: 322, 3g: 264, 4g: 235, 7g: 198}
      A100-40GB: {2g: 585, 3g: 480, 4g: 428, 7g: 360}
      A30: {2g: 644, 4g: 470}
  - name: embed-reviews
    seconds:
      H100-80GB: {1g: 341, 2g: 230, 3g: 193, 4g: 175, 7g: 151}
      A100-40GB: {1g: 620, 2g: 418, 3g: 351, 4g: 318, 7g: 275}
      A30: {1g: 682, 2g: 460, 4g: 350}
  - name: transcribe-calls
    seconds:
      H100-80GB: {1g: 385, 2g: 318, 3g: 295, 4g: 284, 7g: 270}
      A100-40GB: {1g: 700, 2g: 578, 3g: 537, 4g: 516, 7g: 490}
      A30: {1g: 770, 2g: 635, 4g: 568}
  - name: caption-images
    memory_gb: 8
    seconds:
      H100-80GB: {1g: 451, 2g: 316, 3g: 271, 4g: 248, 7g: 219}
      A100-40GB: {2g: 574, 3g: 492, 4g: 451, 7g: 398}
      A30: {2g: 631, 4g: 496}
  - name: score-fraud
    seconds:
      H100-80GB: {1g: 182, 2g: 168, 3g: 163, 4g: 161, 7g: 158}
      A100-40GB: {1g: 330, 2g: 305, 3g: 297, 4g: 293, 7g: 288}
      A30: {1g: 363, 2g: 336, 4g: 322}
  - name: forecast-demand
    seconds:
      H100-80GB: {1g: 226, 2g: 197, 3g: 188, 4g: 183, 7g: 177}
      A100-40GB: {1g: 410, 2g: 359, 3g: 342, 4g: 333, 7g: 322}
      A30: {1g: 451, 2g: 395, 4g: 366}
  - name: cluster-users
    seconds:
      H100-80GB: {1g: 264, 2g: 198, 3g: 176, 4g: 165, 7g: 151}
      A100-40GB: {1g: 480, 2g: 360, 3g: 320, 4g: 300, 7g: 274}
      A30: {1g: 528, 2g: 396, 4g: 330}
  - name: evaluate-ranker
    seconds:
      H100-80GB: {1g: 143, 2g: 122, 3g: 114, 4g: 111, 7g: 106}
      A100-40GB: {1g: 260, 2g: 221, 3g: 208, 4g: 201, 7g: 193}
      A30: {1g: 286, 2g: 243, 4g: 222}
  - name: evaluate-detector
    seconds:
      H100-80GB: {1g: 165, 2g: 128, 3g: 116, 4g: 109, 7g: 101}
      A100-40GB: {1g: 300, 2g: 232, 3g: 210, 4g: 199, 7g: 184}
      A30: {1g: 330, 2g: 256, 4g: 219}
  - name: rebuild-index
    memory_gb: 8
    seconds:
      H100-80GB: {1g: 297, 2g: 215, 3g: 188, 4g: 174, 7g: 157}
      A100-40GB: {2g: 392, 3g: 342, 4g: 317, 7g: 285}
      A30: {2g: 431, 4g: 349}
  - name: translate-docs
    seconds:
      H100-80GB: {1g: 209, 2g: 167, 3g: 153, 4g: 146, 7g: 137}
      A100-40GB: {1g: 380, 2g: 304, 3g: 279, 4g: 266, 7g: 250}
      A30: {1g: 418, 2g: 334, 4g: 293}
