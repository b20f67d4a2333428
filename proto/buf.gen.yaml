version: v2
plugins:
  - local: protoc-gen-ts_proto
    out: .
    strategy: all
    opt:
      - outputServices=grpc-js
      - forceLong=bigint
      - esModuleInterop=true
      - importSuffix=.js
      - outputJsonMethods=false
      - useExactTypes=false
      # The compiler's version would make the output differ between machines.
      - annotateFilesWithVersion=false
