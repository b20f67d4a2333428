import { createSecureContext, DEFAULT_CIPHERS, getCiphers } from 'node:tls';

/** As in Go, these cannot be chosen: they are always on. */
const TLS_13_SUITE = /^TLS_(AES_\d+_GCM|CHACHA20_POLY1305)_SHA\d+$/;

/** Go's first choice too. Node's is AES-256, which costs both ends more for each byte. */
const PREFERRED = 'TLS_AES_128_GCM_SHA256';

/** OpenSSL's list for the kubelet's `tlsCipherSuites`. With none given, it has Node's suites. */
export function cipherList(goNames: readonly string[]): string {
  if (goNames.length === 0) {
    const names = DEFAULT_CIPHERS.split(':');
    return names.sort((a, b) => Number(b === PREFERRED) - Number(a === PREFERRED)).join(':');
  }
  const known = new Set(getCiphers());
  const names = goNames
    .filter((goName) => !TLS_13_SUITE.test(goName))
    .map((goName) => {
      const name = goName
        .replace(/^TLS_(RSA_WITH_)?|WITH_|CBC_/g, '')
        .replace('AES_', 'AES')
        .replace('POLY1305_SHA256', 'POLY1305')
        .replaceAll('_', '-');
      if (goName.startsWith('TLS_') && known.has(name.toLowerCase())) return name;
      throw new Error(`there is no cipher suite ${goName} here: take it out of tlsCipherSuites`);
    });
  const always = [PREFERRED, 'TLS_AES_256_GCM_SHA384', 'TLS_CHACHA20_POLY1305_SHA256'];
  return [...always, ...names].join(':');
}

const GROUPS = new Map([
  [23, 'P-256'],
  [24, 'P-384'],
  [25, 'P-521'],
  [29, 'X25519'],
  [4587, 'SecP256r1MLKEM768'],
  [4588, 'X25519MLKEM768'],
  [4589, 'SecP384r1MLKEM1024'],
]);

function isAvailable(ecdhCurve: string): boolean {
  try {
    createSecureContext({ ecdhCurve });
    return true;
  } catch {
    return false;
  }
}

/** OpenSSL's list for `tlsCurvePreferences`, and the numbers that it lacks. Undefined leaves Node's default. */
export function curveList(numbers: readonly number[]): {
  list: string | undefined;
  lacking: number[];
} {
  const nameOf = (number: number): string => GROUPS.get(number) ?? String(number);
  const lacking = numbers.filter((number) => !isAvailable(nameOf(number)));
  const usable = [...new Set(numbers)].filter((number) => !lacking.includes(number));
  if (usable.length === 0 && lacking.length > 0) {
    throw new Error(
      `this Node.js has no key exchange ${lacking.join(', ')}: add 29 (X25519) or 23 (P-256) to tlsCurvePreferences`,
    );
  }
  return { list: usable.map(nameOf).join(':') || undefined, lacking };
}
