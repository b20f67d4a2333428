import { createHash, createPublicKey, type KeyObject, randomBytes } from 'node:crypto';
import { isIPv4, isIPv6 } from 'node:net';
import { der } from '@caulk/service';

const { sequence, tagged } = der;

const OID = {
  subjectKeyId: '551d0e',
  keyUsage: '551d0f',
  subjectAltName: '551d11',
  basicConstraints: '551d13',
  authorityKeyId: '551d23',
  extendedKeyUsage: '551d25',
  server: '2b06010505070301',
  client: '2b06010505070302',
};

export interface Party {
  commonName: string;
  organizations?: string[];
  /** A private ECDSA key. */
  key: KeyObject;
}

export interface CertificateRequest {
  use: 'authority' | 'server' | 'client';
  subject: Party;
  issuer: Party;
  /** Host names and IP addresses. */
  hosts?: string[];
  notBefore: Date;
  notAfter: Date;
}

/** A signed certificate, in PEM. */
export function issueCertificate(request: CertificateRequest): string {
  const { subject, issuer } = request;
  const body = sequence(
    tagged(0xa0, tagged(0x02, Buffer.of(2))),
    tagged(0x02, Buffer.of(1), randomBytes(16)),
    der.signatureAlgorithm(),
    der.name(issuer.commonName, issuer.organizations),
    sequence(time(request.notBefore), time(request.notAfter)),
    der.name(subject.commonName, subject.organizations),
    publicKeyOf(subject),
    tagged(0xa3, sequence(...extensionsOf(request))),
  );
  return der.signedPem('CERTIFICATE', body, issuer.key);
}

function extensionsOf({ use, subject, issuer, hosts = [] }: CertificateRequest): Buffer[] {
  const yes = tagged(0x01, Buffer.of(0xff));
  const critical = (id: keyof typeof OID, value: Buffer): Buffer =>
    sequence(oid(id), yes, tagged(0x04, value));
  const plain = (id: keyof typeof OID, value: Buffer): Buffer =>
    sequence(oid(id), tagged(0x04, value));
  const keyId = (party: Party): Buffer =>
    createHash('sha256').update(publicKeyOf(party)).digest().subarray(0, 20);
  if (use === 'authority') {
    const signsCertificates = tagged(0x03, Buffer.of(2, 0x04));
    return [
      critical('basicConstraints', sequence(yes)),
      critical('keyUsage', signsCertificates),
      plain('subjectKeyId', tagged(0x04, keyId(subject))),
    ];
  }
  const signsData = tagged(0x03, Buffer.of(7, 0x80));
  return [
    critical('basicConstraints', sequence()),
    critical('keyUsage', signsData),
    plain('extendedKeyUsage', sequence(oid(use))),
    plain('authorityKeyId', sequence(tagged(0x80, keyId(issuer)))),
    ...(hosts.length > 0 ? [plain('subjectAltName', sequence(...hosts.map(altName)))] : []),
  ];
}

function altName(host: string): Buffer {
  if (isIPv4(host)) return tagged(0x87, Buffer.from(host.split('.').map(Number)));
  if (!isIPv6(host)) return tagged(0x82, Buffer.from(host));
  // The URL parser writes every form, `::ffff:1.2.3.4` included, as hex groups.
  const [head = '', tail = ''] = new URL(`http://[${host}]`).hostname
    .slice(1, -1)
    .split('::')
    .map((half) => half.replace(/([\da-f]+):?/g, (_, group: string) => group.padStart(4, '0')));
  return tagged(0x87, Buffer.from(head.padEnd(32 - tail.length, '0') + tail, 'hex'));
}

function publicKeyOf({ key }: Party): Buffer {
  return createPublicKey(key).export({ type: 'spki', format: 'der' });
}

function time(date: Date): Buffer {
  const digits = `${date.toISOString().slice(0, 19).replace(/\D/g, '')}Z`;
  const hasShortYear = date.getUTCFullYear() < 2050;
  return hasShortYear
    ? tagged(0x17, Buffer.from(digits.slice(2)))
    : tagged(0x18, Buffer.from(digits));
}

function oid(name: keyof typeof OID): Buffer {
  return der.objectId(OID[name]);
}
