#include "text/grammar/schema/formats.h"

#include "base/numeric.h"

#define BY_FOUR "(?:0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                      \
    "(?:(?!0000)\\d{4}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|" \
    "(?:0[13578]|1[02])-31)|(?:\\d\\d" BY_FOUR "|" BY_FOUR "00)-02-29)"
#define HOUR_MINUTE "(?:[01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_MINUTE ":[0-5]\\d(?:\\.\\d{1,9})?(?:Z|[+-]" HOUR_MINUTE ")"

/* RFC 3339 skips no unit between two others of a date, or of a time. */
#define SPANS(number, large, middle, small)                                         \
    "(?:" number large "(?:" number middle "(?:" number small ")?)?|" number middle \
    "(?:" number small ")?|" number small ")"
#define CLOCK_SPANS(number) "T" SPANS(number, "H", "M", "S")
#define DURATION(number) \
    "P(?:" number        \
    "W|" SPANS(number, "Y", "M", "D") "(?:" CLOCK_SPANS(number) ")?|" CLOCK_SPANS(number) ")"

/* Two hyphens after two characters are reserved, as in "xn--", which valid Punycode must follow
 * (RFC 5890). The last label is no number (RFC 1123). */
#define EDGE "[A-Za-z0-9]"
#define INNER "[A-Za-z0-9-]"
#define LABEL \
    EDGE "(?:(?:" INNER "{0,2}|" INNER "(?:" EDGE INNER "|-" EDGE ")" INNER "{0,58})" EDGE ")?"
#define HOSTNAME "(?=.{1,253}$)(?:" LABEL "\\.)*(?![0-9]+$)" LABEL
#define ATOM "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
#define EMAIL "(?=.{1,254}$)(?=[^@]{1,64}@)" ATOM "(?:\\." ATOM ")*@(?:" LABEL "\\.)+[A-Za-z]{2,24}"

#define OCTET "(?:25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(?:\\." OCTET "){3}"
#define HEX "[0-9a-fA-F]"
#define GROUP HEX "{1,4}"
/* Up to 1 + `before` groups, the gap, and up to 1 + `after` groups. */
#define GAPPED(before, after) \
    "|(?:" GROUP "(?::" GROUP "){0," #before "})?::(?:" GROUP "(?::" GROUP "){0," #after "})?"
#define IPV6                                                                                      \
    "(?:(?:" GROUP ":){7}" GROUP GAPPED(0, 5) GAPPED(1, 4) GAPPED(2, 3) GAPPED(3, 2) GAPPED(4, 1) \
        GAPPED(5, 0) "|(?:" GROUP ":){7}:|:(?::" GROUP "){7}|::(?:ffff:)?" IPV4 ")"

#define URI_CHARACTER(extra) "(?:[A-Za-z0-9._~!$&'()*+,;=" extra "-]|%" HEX HEX ")"
#define SEGMENTS "(?:/" URI_CHARACTER(":@") "*)*"
#define AUTHORITY                                                       \
    "//(?:" URI_CHARACTER(":") "*@)?(?:" URI_CHARACTER("") "*|\\[" IPV6 \
                                                           "\\])(?::\\d{1,5})?" SEGMENTS
#define URI_END "(?:\\?" URI_CHARACTER(":@/?") "*)?(?:#" URI_CHARACTER(":@/?") "*)?"
#define URI                                                                                \
    "[A-Za-z][A-Za-z0-9+.-]{0,31}:(?:" AUTHORITY "|/?(?:" URI_CHARACTER(":@") "+" SEGMENTS \
                                                                              ")?)" URI_END
#define ROOTED_PATH "/(?:" URI_CHARACTER(":@") "+" SEGMENTS ")?"
#define URI_REFERENCE \
    URI "|(?:" AUTHORITY "|" ROOTED_PATH "|" URI_CHARACTER("@") "+" SEGMENTS ")?" URI_END
#define VARIABLE "\\w+(?:\\*|:[1-9]\\d{0,2})?"
#define URI_TEMPLATE                                                                        \
    "(?:[A-Za-z0-9._~!$&()*+,;=:@/?#-]|%" HEX HEX "|\\{[+#./;?&]?" VARIABLE "(?:," VARIABLE \
    ")*\\})*"

#define UUID(version, variant) \
    HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"
#define POINTER "(?:/(?:[^~/]|~[01])*)*"

/* Expressions with one level of groups. */
#define REGEX_ESCAPE "\\\\[dDwWsStn.*+?(){}|^$/\\[\\]\\\\]"
#define REGEX_CLASS "\\[\\^?(?:a-[zf]|A-[ZF]|[01]-9|[\\w .,:;@%+*/#]|" REGEX_ESCAPE ")+-?\\]"
#define REGEX_ATOM "[^\\x00-\\x1f*+?(){}|^$\\[\\]\\\\]|" REGEX_ESCAPE "|" REGEX_CLASS
#define REGEX_OF(atom) "(?:(?:" atom ")(?:[*+?]\\??|\\{\\d{1,2},?\\})?|[|^$])*"
#define REGEX REGEX_OF(REGEX_ATOM "|\\((?:\\?:)?" REGEX_OF(REGEX_ATOM) "\\)")

/* The bits that pad the last character are zero. */
#define BASE64 "(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)?"

#define ANY "[^]*"
#define DATE_OUTLINE "\\d{4}-\\d\\d-\\d\\d"
#define TIME_OUTLINE "\\d\\d:\\d\\d:\\d\\d(?:\\.\\d+)?(?:[Zz]|[+-]\\d\\d:\\d\\d)"
#define SCHEME "[A-Za-z][A-Za-z0-9+.-]*:"
#define UUID_FORMAT(version)                                                 \
    {                                                                        \
        "uuid" version, UUID(version, "[89abAB]"), UUID(version, "[89abAB]") \
    }

static const string_format formats[] = {
    {"date", DATE, DATE_OUTLINE},
    {"time", TIME, TIME_OUTLINE},
    {"date-time", DATE "T" TIME, DATE_OUTLINE "[Tt]" TIME_OUTLINE},
    {"duration", DURATION("\\d{1,6}"), "(?i)" DURATION("\\d+")},
    {"email", EMAIL, "[ -~]+@[!-~]+"},
    {"idn-email", EMAIL, ANY "@" ANY},
    {"hostname", HOSTNAME, "[A-Za-z0-9.-]+"},
    {"idn-hostname", HOSTNAME, "[A-Za-z0-9.\\x80-\\U0010ffff-]+"},
    {"ipv4", IPV4, IPV4},
    {"ipv6", IPV6, HEX "*:[0-9a-fA-F:.]+"},
    {"uri", URI, SCHEME "[!-~]*"},
    {"iri", URI, SCHEME ANY},
    {"url", URI, SCHEME "[!-~]*"},
    {"uri-reference", URI_REFERENCE, "[!-~]*"},
    {"iri-reference", URI_REFERENCE, ANY},
    {"uri-template", URI_TEMPLATE, ANY},
    {"uuid", UUID(HEX, HEX), UUID(HEX, HEX)},
    UUID_FORMAT("1"),
    UUID_FORMAT("3"),
    UUID_FORMAT("4"),
    UUID_FORMAT("5"),
    UUID_FORMAT("6"),
    UUID_FORMAT("7"),
    UUID_FORMAT("8"),
    {"json-pointer", POINTER, POINTER},
    {"relative-json-pointer", "(?:0|[1-9]{1,3}0?)(?:#|" POINTER ")", "\\d" ANY},
    {"regex", REGEX, ANY},
    {"byte", BASE64, BASE64},
    {"base64", BASE64, BASE64},
};

const string_format *format_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (strcmp(formats[i].name, name) == 0)
            return &formats[i];
    }
    return NULL;
}
