# Anyone may reach the job "traefik", and it may reach every job's port with the label "http".
# load-balancer-backends.yaml has those jobs let it in. Add a rule for wherever it reads its routes from.
#   allocwatch policy apply load-balancer.yaml --namespace edge --wait
select: { job: traefik }
ingress:
  - from: [any]
    ports: [80, 443]
egress:
  - to: [{ namespace: "*" }]
    ports: [http]
