# A database outside Nomad admits the nodes on which "api" runs: see ../examples/database.nft.
# This keeps every other job on those nodes away from it. Under default deny, "api" also needs a rule that allows it.
#   allocwatch policy apply outside-database.yaml --namespace allocwatch --wait
tier: admin
select: { namespace: "*", except: [{ namespace: shop, job: api }] }
egress:
  - { action: deny, to: [{ cidr: 10.0.5.10 }] }
