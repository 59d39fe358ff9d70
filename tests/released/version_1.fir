fir 1
symbol n = 3
x = parameter f32[n, 4]
w = parameter f32[4, 3] frozen
i = parameter i64[2]
p = matmul x, w
y = tanh p
z = gather y, i
output y, z
