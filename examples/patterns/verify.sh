#!/bin/sh
# Tests the declaration of one pattern with --verify, and then runs its kernel in tiles.
#
# With `spillway` on the PATH, run: sh verify.sh convolution [DEVICE]
set -eu
pattern=${1:-} device=${2:-}

case $pattern in
convolution)
    access='extent h, read in[i1-1 ... i1+1][w], write out[i1][w]'
    set -- in=zeros:600,100 w=100 h=600
    ;;
stencil)
    access='extent ny, read in[NZ][i1-1 ... i1+1][NX], write out[NZ][i1][NX]'
    set -- in=zeros:12,400,32 ny=400 --global 32,400
    ;;
kmeans)
    access='extent n, read points[FEATURES][i0], read centres[*], overwrite labels[i0],
        reduce(+) counts'
    set -- points=zeros:6,20000 centres=zeros:5,6 counts=zeros:5 n=20000
    ;;
recursive)
    access='extent w, read in[h][i0], overwrite out[h][i0]'
    set -- in=zeros:20,3000 w=3000 h=20
    ;;
product)
    access='extent m, read a[i1][K], read b[*], overwrite c[i1][N]'
    set -- a=zeros:2000,32 b=zeros:32,24 m=2000 --global 24,2000 --local 8,8
    ;;
distances)
    access='read queries[i1][d], read points[i0][d], overwrite out[i1][i0]'
    set -- queries=zeros:100,150 points=zeros:1000,150 m=100 n=1000 d=150
    ;;
wide)
    access='read a[i1][k], read b[k][i0], overwrite c[i1][i0]'
    set -- a=zeros:100,150 b=zeros:150,1000 m=100 n=1000 k=150 pitch=1000
    ;;
lattice)
    access='extent nz, wrap, read in[Q][i2-1 ... i2+1][ny*nx], overwrite out[Q][i2][ny*nx]'
    set -- in=zeros:19,200,4,8 nx=8 ny=4 nz=200 --global 8,4,200
    ;;
sparse)
    access='read row[i0 ... i0+1], read col[row[i0] ... row[i0+1]-1],
        read val[row[i0] ... row[i0+1]-1], read x[*], overwrite y[i0]'
    # The bounds come from `row`, so that array needs real values: ten entries for each row.
    spillway map '(int)(10 * i)' --count 5001 -o row.npy ${device:+--device "$device"}
    set -- row=row.npy col=zeros:50000 val=zeros:50000 x=zeros:5000 n=5000 --global 5000
    ;;
*)
    echo "usage: $0 PATTERN [DEVICE]" >&2
    echo "patterns: convolution stencil kmeans recursive product distances wide lattice sparse" >&2
    exit 2
    ;;
esac

case $device in cuda*) suffix=cu ;; *) suffix=cl ;; esac
spillway run "$(dirname "$0")/$pattern.$suffix" "$@" --access "$access" --verify --memory 256K \
    ${device:+--device "$device"}
echo "Checked: the declaration passes."
