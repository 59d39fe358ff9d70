fir 1
symbol n = 2
x = parameter f32[n]
past = parameter f32[1]
part = reduce x kind=sum axes=[0]
present = add past, part
output present name="sum"
output present
