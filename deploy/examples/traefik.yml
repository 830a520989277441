# Traefik's own settings. It learns the instances of each service from allocwatch, and its routes from a file.
global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  web:
    address: ":8000"

providers:
  # Traefik may hold a change back for this long, on top of pollInterval. The job's shutdown_delay must be longer.
  providersThrottleDuration: 100ms
  http:
    endpoint: http://allocwatch.example:4656/v1/sd/traefik?tag=public
    pollInterval: 1s
    headers:
      Authorization: Bearer YOUR-TOKEN
  file:
    filename: /etc/traefik/routes.yml
