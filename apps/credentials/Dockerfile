# Build from the repository's root: docker build --file apps/credentials/Dockerfile .
ARG NODE_IMAGE=node:22-bookworm-slim

# The same in every app's Dockerfile, so that it is built once.
FROM ${NODE_IMAGE} AS build
WORKDIR /src
COPY . .
RUN npm ci --omit=dev --ignore-scripts --no-audit --no-fund --cache /tmp/npm \
  && npm run build:apps \
  && rm -rf node_modules /tmp/npm

FROM ${NODE_IMAGE}
COPY --from=build /src/apps/credentials/dist /app
ENTRYPOINT ["node", "/app/main.js"]
