fir 1
symbol n = 2
symbol p = 3
x = parameter f32[n, 2]
past = parameter f32[p, 2]
present = concat past, x axis=0
sums = reduce present kind=sum axes=[0]
output sums
output present
