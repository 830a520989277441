# Copy this to /etc/traefik/routes.yml.
http:
  routers:
    shop:
      rule: Host(`shop.example`)
      # The service "www" of the namespace "default", from the HTTP provider.
      service: www.default@http
