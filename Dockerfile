ARG BUILD_IMAGE=node:24-slim
ARG RUNTIME_IMAGE=gcr.io/distroless/nodejs24-debian13:nonroot

# The bundle is plain JavaScript, so one native build serves amd64 and arm64 alike.
FROM --platform=$BUILDPLATFORM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY scripts/build.js scripts/bundle.js scripts/
COPY src src
RUN node scripts/build.js

FROM ${RUNTIME_IMAGE}
LABEL org.opencontainers.image.title=restock org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /src/dist/restock.js /app/restock.mjs
COPY --from=build /src/dist/restock-stand-in.js /app/restock-stand-in.mjs
COPY --from=build /src/dist/THIRD-PARTY-LICENSES.txt /app/
USER 65532:65532
EXPOSE 8080 8081
# V8's defaults suit a command that wants to finish. They let the heap of one that mostly idles grow to several times what is live.
ENTRYPOINT ["/nodejs/bin/node", "--max-semi-space-size=4", "--heap-growing-percent=25", "/app/restock.mjs"]
CMD ["run"]
