fir 1

x = parameter f32[1, 14, 14, 32]
filter = parameter f32[3, 3, 32, 32] frozen
grouped = parameter f32[1, 1, 16, 40] frozen
w = parameter f32[40, 19] frozen
codes = parameter i32[3, 8]
pairs = parameter i32[8, 20] frozen
v0 = constant f32 0
v1: f32[9, 2, 32, 16] = view filter shape=[9, 2, 32, 16] strides=[1024, 16, 32, 1]
v2: f32[9, 2, 32, 16] = copy v1
v3: i64[18] = iota size=18
v4 = constant i64 0
v5: i64[18] = view v4 shape=[18] strides=[0]
v6: f64[18] = cast v5 to=f64
v7: bool[18] = eq v3, v5
v8 = constant f64 1.1377777777777778
v9: f64[18] = view v8 shape=[18] strides=[0]
v10: f64[18] = select v7, v9, v6
v11 = constant i64 1
v12: i64[18] = view v11 shape=[18] strides=[0]
v13: bool[18] = eq v3, v12
v14 = constant f64 0
v15: f64[18] = view v14 shape=[18] strides=[0]
v16: f64[18] = select v13, v15, v10
v17 = constant i64 2
v18: i64[18] = view v17 shape=[18] strides=[0]
v19: bool[18] = eq v3, v18
v20: f64[18] = select v19, v15, v16
v21 = constant i64 3
v22: i64[18] = view v21 shape=[18] strides=[0]
v23: bool[18] = eq v3, v22
v24 = constant f64 -0.6884033613445378
v25: f64[18] = view v24 shape=[18] strides=[0]
v26: f64[18] = select v23, v25, v20
v27 = constant i64 4
v28: i64[18] = view v27 shape=[18] strides=[0]
v29: bool[18] = eq v3, v28
v30 = constant f64 -0.43025210084033616
v31: f64[18] = view v30 shape=[18] strides=[0]
v32: f64[18] = select v29, v31, v26
v33 = constant i64 5
v34: i64[18] = view v33 shape=[18] strides=[0]
v35: bool[18] = eq v3, v34
v36 = constant f64 -0.2689075630252101
v37: f64[18] = view v36 shape=[18] strides=[0]
v38: f64[18] = select v35, v37, v32
v39 = constant i64 6
v40: i64[18] = view v39 shape=[18] strides=[0]
v41: bool[18] = eq v3, v40
v42: f64[18] = select v41, v25, v38
v43 = constant i64 7
v44: i64[18] = view v43 shape=[18] strides=[0]
v45: bool[18] = eq v3, v44
v46 = constant f64 0.4302521008403361
v47: f64[18] = view v46 shape=[18] strides=[0]
v48: f64[18] = select v45, v47, v42
v49 = constant i64 8
v50: i64[18] = view v49 shape=[18] strides=[0]
v51: bool[18] = eq v3, v50
v52: f64[18] = select v51, v37, v48
v53 = constant i64 9
v54: i64[18] = view v53 shape=[18] strides=[0]
v55: bool[18] = eq v3, v54
v56 = constant f64 0.11951447245564893
v57: f64[18] = view v56 shape=[18] strides=[0]
v58: f64[18] = select v55, v57, v52
v59 = constant i64 10
v60: i64[18] = view v59 shape=[18] strides=[0]
v61: bool[18] = eq v3, v60
v62 = constant f64 0.1792717086834734
v63: f64[18] = view v62 shape=[18] strides=[0]
v64: f64[18] = select v61, v63, v58
v65 = constant i64 11
v66: i64[18] = view v65 shape=[18] strides=[0]
v67: bool[18] = eq v3, v66
v68 = constant f64 0.2689075630252101
v69: f64[18] = view v68 shape=[18] strides=[0]
v70: f64[18] = select v67, v69, v64
v71 = constant i64 12
v72: i64[18] = view v71 shape=[18] strides=[0]
v73: bool[18] = eq v3, v72
v74: f64[18] = select v73, v57, v70
v75 = constant i64 13
v76: i64[18] = view v75 shape=[18] strides=[0]
v77: bool[18] = eq v3, v76
v78 = constant f64 -0.1792717086834734
v79: f64[18] = view v78 shape=[18] strides=[0]
v80: f64[18] = select v77, v79, v74
v81 = constant i64 14
v82: i64[18] = view v81 shape=[18] strides=[0]
v83: bool[18] = eq v3, v82
v84: f64[18] = select v83, v69, v80
v85 = constant i64 15
v86: i64[18] = view v85 shape=[18] strides=[0]
v87: bool[18] = eq v3, v86
v88: f64[18] = select v87, v15, v84
v89 = constant i64 16
v90: i64[18] = view v89 shape=[18] strides=[0]
v91: bool[18] = eq v3, v90
v92: f64[18] = select v91, v15, v88
v93 = constant i64 17
v94: i64[18] = view v93 shape=[18] strides=[0]
v95: bool[18] = eq v3, v94
v96 = constant f64 1
v97: f64[18] = view v96 shape=[18] strides=[0]
v98: f64[18] = select v95, v97, v92
v99: f64[18] = copy v98
v100: f64[6, 6, 3, 3] = view v99 shape=[6, 6, 3, 3] strides=[3, 0, 1, 0]
v101: f64[6, 6, 3, 3] = view v99 shape=[6, 6, 3, 3] strides=[0, 3, 0, 1]
v102: f64[6, 6, 3, 3] = mul v100, v101
v103: f32[6, 6, 3, 3] = cast v102 to=f32
v104: f32[36, 9] = view v103 shape=[36, 9] strides=[9, 1]
v105: f32[9, 1024] = view v2 shape=[9, 1024] strides=[1024, 1]
v106: f32[36, 1024] = matmul v104, v105
v107: f32[36, 2, 32, 16] = view v106 shape=[36, 2, 32, 16] strides=[1024, 512, 16, 1]
v108: f32[1, 14, 14, 32] = conv x, v107 window=[3, 3] before=[1, 1] after=[1, 1] packed_columns=32 winograd=4
v109: f32[2, 16, 20] = view grouped shape=[2, 16, 20] strides=[20, 40, 1]
v110: f32[2, 16, 32] = pad v109, v0 before=[0, 0, 0] after=[0, 0, 12]
v111: f32[2, 2, 16, 16] = view v110 shape=[2, 2, 16, 16] strides=[512, 16, 32, 1]
v112: f32[2, 2, 16, 16] = copy v111
v113: f32[1, 14, 14, 40] = conv v108, v112 window=[1, 1] groups=2 packed_columns=20
v114: f32[196, 40] = view v113 shape=[196, 40] strides=[40, 1]
v115: f32[40, 32] = pad w, v0 before=[0, 0] after=[0, 13]
v116: f32[2, 40, 16] = view v115 shape=[2, 40, 16] strides=[16, 32, 1]
v117: f32[2, 40, 16] = copy v116
y: f32[196, 19] = matmul v114, v117 packed_columns=19
v118 = constant i32 0
v119: i32[8, 32] = pad pairs, v118 before=[0, 0] after=[0, 12]
v120: i32[2, 8, 16] = view v119 shape=[2, 8, 16] strides=[16, 32, 1]
v121: i32[2, 8, 16] = copy v120
z: i32[3, 20] = matmul codes, v121 packed_columns=20 pairs
output y
output z
