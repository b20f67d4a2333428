/** An exact Kubernetes quantity, such as `250m` or `1.5Gi`. */
export interface Quantity {
  /** Billionths of a unit, rounded away from zero as Kubernetes does. */
  nanos: bigint;
}

const GRAMMAR = /^([+-]?)(?=\.?\d)(\d*)\.?(\d*)(?:([KMGTPE]i)|([numkMGTPE])|[eE]([+-]?\d{1,3}))?$/;
const MAX_LENGTH = 64;
const MAX_INT64 = 2n ** 63n - 1n;
const NANOS_PER_MILLI = 10n ** 6n;
const NANOS_PER_UNIT = 10n ** 9n;

/** Undefined if `text` is not a quantity. */
export function parseQuantity(text: string | number): Quantity | undefined {
  const written = String(text).trim();
  const match = written.length <= MAX_LENGTH ? GRAMMAR.exec(written) : null;
  if (!match) return undefined;
  const [, sign, whole = '', fraction = '', binary, decimal, exponent = '0'] = match;
  const binaryPower = binary ? 'KMGTPE'.indexOf(binary.charAt(0)) + 1 : 0;
  const suffixPower = decimal ? 3 * ('num_kMGTPE'.indexOf(decimal) - 3) : Number(exponent);
  const power = 9 + suffixPower - fraction.length;
  const digits = BigInt(whole + fraction) * 1024n ** BigInt(binaryPower);
  const size = power >= 0 ? digits * 10n ** BigInt(power) : divideUp(digits, 10n ** BigInt(-power));
  return { nanos: sign === '-' ? -size : size };
}

/** Thousandths, rounded up: `0.25` gives 250. An absent quantity is 0, and a bad one throws. */
export function milliValue(quantity: Quantity | string | number | undefined): bigint {
  return inUnitsOf(NANOS_PER_MILLI, quantity);
}

/** Whole units, rounded up: `1Ki` gives 1024. An absent quantity is 0, and a bad one throws. */
export function wholeValue(quantity: Quantity | string | number | undefined): bigint {
  return inUnitsOf(NANOS_PER_UNIT, quantity);
}

/** An eviction threshold: a quantity, or a percentage of `total`. 100% turns it off. */
export function thresholdValue(threshold: string | undefined, total: bigint): bigint {
  if (!threshold?.endsWith('%')) return wholeValue(threshold);
  const milliPercent = milliValue(threshold.slice(0, -1));
  return milliPercent === 100_000n ? 0n : (total * milliPercent) / 100_000n;
}

/** Capped, because CRI and the kernel take 64 bits. */
function inUnitsOf(unit: bigint, quantity: Quantity | string | number = 0): bigint {
  const parsed = typeof quantity === 'object' ? quantity : parseQuantity(quantity);
  if (!parsed)
    throw new Error(`${JSON.stringify(quantity)} is not a quantity, such as 250m or 1Gi`);
  const size = divideUp(parsed.nanos < 0n ? -parsed.nanos : parsed.nanos, unit);
  const capped = size > MAX_INT64 ? MAX_INT64 : size;
  return parsed.nanos < 0n ? -capped : capped;
}

function divideUp(dividend: bigint, divisor: bigint): bigint {
  return (dividend + divisor - 1n) / divisor;
}

/** The shortest exact spelling of a number of bytes, such as `100Mi`. */
export function formatBytes(bytes: bigint | number): string {
  let amount = BigInt(bytes);
  let suffix = '';
  for (const larger of ['Ki', 'Mi', 'Gi', 'Ti']) {
    if (amount === 0n || amount % 1024n !== 0n) break;
    amount /= 1024n;
    suffix = larger;
  }
  return `${amount}${suffix}`;
}
