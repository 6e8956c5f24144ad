echo $$ > pid
exec fabric-mix suite to-interrupt local -n 1 -am l -sp e -mn 5 -mx 5 -d interrupted "$@"
