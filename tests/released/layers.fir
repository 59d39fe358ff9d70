fir 1
x = parameter f32[1, 14, 14, 32]
filter = parameter f32[3, 3, 32, 32] frozen
grouped = parameter f32[1, 1, 16, 40] frozen
w = parameter f32[40, 19] frozen
codes = parameter i32[3, 8]
pairs = parameter i32[8, 20] frozen
a = conv x, filter window=[3, 3] before=[1, 1] after=[1, 1]
b = conv a, grouped window=[1, 1] groups=2
rows = view b shape=[196, 40] strides=[40, 1]
y = matmul rows, w
z = matmul codes, pairs pairs
output y, z
