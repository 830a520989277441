# From the repository's root: docker build -f deploy/Dockerfile -t allocwatch:0.3.0 .
ARG NODE_IMAGE=node:22-alpine

FROM ${NODE_IMAGE} AS build
WORKDIR /app
COPY package.json package-lock.json .npmrc ./
RUN npm ci --ignore-scripts
COPY tsconfig.json ./
COPY src src
RUN npm run build && npm ci --omit=dev --ignore-scripts

FROM ${NODE_IMAGE}
WORKDIR /app
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/package.json ./
COPY --from=build /app/dist dist
RUN ln -s /app/dist/cli/main.js /usr/local/bin/allocwatch && install -d -o 1000 -g 1000 /var/lib/allocwatch
# Without Redis, the history is kept here.
ENV ALLOCWATCH_DATA_DIR=/var/lib/allocwatch
VOLUME /var/lib/allocwatch
USER 1000:1000
# Under a memory limit, Node would leave its new objects so little room that it collects them hundreds of times a second.
ENV NODE_OPTIONS=--max-semi-space-size=8
# This is beyond loopback, so the service starts only with a token, client certificates or --no-auth.
ENV ALLOCWATCH_LISTEN=0.0.0.0:4656
EXPOSE 4656
HEALTHCHECK --interval=5s --timeout=3s --start-period=2m \
  CMD wget -q -Y off -O /dev/null "http://${ALLOCWATCH_LISTEN}/readyz"
ENTRYPOINT ["allocwatch"]
CMD ["serve"]
