# Turns the public headers into the linker's version script. A declaration starts in the first column.
1i { global:
/^(typedef|.*\<static)\>/d
s/^([A-Za-z_][^=;{]*[ *])?(pd_\w+)\(.*/    \2;/p
s/^extern [^(=;{]*[ *](pd_\w+)(\[.*\])?;.*/    \1;/p
