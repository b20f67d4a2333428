const NULL = /^(~|null|Null|NULL|)$/;
const TRUE = /^(y|Y|yes|Yes|YES|true|True|TRUE|on|On|ON)$/;
const FALSE = /^(n|N|no|No|NO|false|False|FALSE|off|Off|OFF)$/;
const PREFIXED = /^(0[xX][\da-fA-F]+|0[oO]?[0-7]+|0[bB][01]+)$/;
const DECIMAL = /^(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?$/;
const MAX_NUMBER_LENGTH = 64;

/**
 * The value of an unquoted scalar, as Kubernetes reads it. That is YAML 1.1, where `0644` is octal
 * and `yes` is true, but with `0o644` as well, and with dates and `12:30` left as text.
 */
export function resolvePlain(text: string): string | number | boolean | null {
  if (NULL.test(text)) return null;
  if (TRUE.test(text)) return true;
  if (FALSE.test(text)) return false;
  if (text.length > MAX_NUMBER_LENGTH || !/^[-+.\d]/.test(text)) return text;
  const digits = text.replace(/^[-+]|_/g, '');
  let size = NaN;
  if (PREFIXED.test(digits)) size = Number(digits.replace(/^0(?=\d)/, '0o'));
  else if (DECIMAL.test(digits)) size = Number(digits);
  if (!Number.isFinite(size)) return text;
  return text.startsWith('-') ? 0 - size : size;
}
