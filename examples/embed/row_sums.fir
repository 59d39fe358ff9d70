fir 1
symbol rows = 2
x = parameter f32[rows, 3]
sums = reduce x kind=sum axes=[1]
output sums
