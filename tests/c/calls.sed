# Turns each function in abi.txt into CALL(name, takes_struct, KIND_OF_ARGUMENT...). For sed -nE.
/^function [a-z_0-9]+: ptcorr_status /!d
s/^function ([a-z_0-9]+): ptcorr_status \(/CALL(\1, 0, /
/struct /s/, 0,/, 1,/
# A zeroed table is an empty one, and this takes nothing else.
/ptcorr_vmcs_table_forget/s/, 1,/, 0,/
s/, [^,]*\*/, POINTER/g
s/, ptcorr_[a-z_]+_fn/, CALLBACK/g
s/, size_t/, SIZE/g
s/, u?int[0-9]+_t/, INTEGER/g
p
