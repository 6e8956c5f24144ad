exec fabric-mix suite mixes local -n 4 -am +r -sp e -mx 2 -e label --baseline -ro file -d finished "$@"
