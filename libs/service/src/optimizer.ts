import { setFlagsFromString } from 'node:v8';

/** Far above V8's own thresholds, whose names changed after Node 20. */
const THRESHOLDS = process.versions.node.startsWith('20.')
  ? '--interrupt-budget=4000000 --max-bytecode-size-for-early-opt=0'
  : '--invocation-count-for-turbofan=90000 --invocation-count-for-maglev=12000';

/**
 * Most of an agent's code runs too rarely to repay the optimiser, which would cost 10 MB and a fifth
 * of a pod's CPU. So Node starts with `--no-opt`, and this brings it back for byte paths and long lists.
 */
export function optimizeOnlyHotCode(): void {
  setFlagsFromString(`--opt ${THRESHOLDS}`);
}
