# Build from the repository's root: docker build --file apps/pod-killer/Dockerfile .
ARG NODE_IMAGE=node:22-bookworm-slim

# The same in every app's Dockerfile, so that it is built once.
FROM ${NODE_IMAGE} AS build
WORKDIR /src
COPY . .
RUN npm ci --omit=dev --ignore-scripts --no-audit --no-fund --cache /tmp/npm \
  && npm run build:apps \
  && rm -rf node_modules /tmp/npm

FROM ${NODE_IMAGE}
COPY --from=build /src/apps/pod-killer/dist /app
COPY deploy/compose/check-health /app/
ENV CAULK_SERVICE_PORT=10274
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s CMD ["bash", "/app/check-health"]
ENTRYPOINT ["node", "--max-semi-space-size=1", "--no-opt", "--single-threaded-gc", "--no-flush-bytecode", "/app/main.js"]
