"""Closed word classes of English, and corrections to the dictionary's parts of speech."""


def build_word_set(words: str) -> frozenset[str]:
    """Return the whitespace-separated `words` as a set."""
    return frozenset(words.split())


SINGULAR_DETERMINERS = build_word_set("a an another each every one this")
DEFINITE_DETERMINERS = build_word_set("the this these those my your his her its our their whose 's")
DETERMINERS = (
    SINGULAR_DETERMINERS
    | DEFINITE_DETERMINERS
    | build_word_set("""two three four five six seven eight nine ten eleven twelve zero some any no
    several many few both all various multiple numerous other such either neither more most much""")
)
NUMERIC_PREFIXES = build_word_set("single double triple twin multi one two three four six")
PREPOSITIONS = build_word_set("""aboard about above across after against along alongside amid amidst
    among amongst around as at atop before behind below beneath beside besides between beyond by
    despite down during except for from in including inside into like near next of off on onto out
    outside over past per than through throughout to toward towards under underneath unlike up upon
    via with within without""")
COPULAS = build_word_set("am is are was were be been being 'm 're")
AUXILIARIES = COPULAS | build_word_set("""can could may might must shall should will would do does
    did has have had having 've 'll 'd""")
SUBJECT_PRONOUNS = build_word_set("i you he she it we they")
OBJECT_PRONOUNS = build_word_set("me him us them it itself themselves himself herself")
RELATIVE_PRONOUNS = build_word_set("who which that")
PERSON_PRONOUNS = build_word_set("someone somebody anyone anybody nobody no-one")
COORDINATORS = build_word_set("and or nor , / &")
CLAUSE_BOUNDARIES = build_word_set("""; : — – - but while whereas although though however yet
    because since so except only just""")
ADVERBS = build_word_set("""also too very quite rather even still then thus hence therefore overall
    perhaps maybe almost already again together apart away ahead nearby further somewhat else
    indoors outdoors upright downward downwards upward upwards forward forwards backward backwards
    sideways overhead here anywhere nowhere somewhere ever always often once now instead""")
FUNCTION_WORDS = (
    DETERMINERS
    | PREPOSITIONS
    | AUXILIARIES
    | SUBJECT_PRONOUNS
    | OBJECT_PRONOUNS
    | RELATIVE_PRONOUNS
    | PERSON_PRONOUNS
    | COORDINATORS
    | CLAUSE_BOUNDARIES
    | ADVERBS
    | build_word_set("""not never if unless when where whether how what whom why until there others
    ones something anything everyone everybody everything nothing none yes yeah yep nope oh ok okay
    hmm etc eg ie vs first second third""")
)

COLORS = build_word_set("""red orange yellow green blue purple violet pink brown black white gray
    grey beige tan maroon teal turquoise navy golden gold silver crimson scarlet mauve cyan magenta
    pastel""")
COLOR_OBJECTS = build_word_set("orange cream peach olive lavender lilac mint rust coral")
# The dictionary allows each as a noun, but a caption means the adjective or the verb.
NEVER_NOUNS = (COLORS - {"orange"}) | build_word_set("""visible present dark small little good clear
    open close closer high low long round flat large big young old modern natural due possible
    similar typical available main entire same central casual neutral plain blurry prominent
    noticeable accessible simple clean wet short wide warm cold thick overcast oval bent well unlit
    upper metallic shirtless roman european american asian african italian""")
# The dictionary has each only as an adjective or a verb, or its suffix suggests so.
MISSING_NOUNS = build_word_set("""accessory adult bar can canine chime dam daybed equine feline
    female flatbed flowerbed handcuff husky log lounge male moped pan parmesan remote seaweed stud
    tailgate tin toolshed top tote vet
    awning bedding building carpeting carving ceiling clothing drawing dressing dumpling dwelling
    earring engraving fencing flooring frosting icing legging molding netting packaging painting
    paneling pudding railing scaffolding seasoning seating shelving siding stocking topping""")
# Each names an object, but a caption often means the adjective.
ADJECTIVAL_OBJECTS = build_word_set("""adult antique canine edible equine feline female giant human
    husky individual key khaki blonde lavender light lilac male miniature mobile nude official olive
    orange patient remote safe stable uniform""")
# After a singular noun, the form in -s of each is more often a verb than the head of a compound.
COMMON_VERBS = build_word_set("""appear seem look stand sit lie show feature capture contain include
    depict suggest indicate add provide lead run extend wear hold rest hang stretch cover fill line
    dot face frame cast""")
# Adjectives that often name another object with a noun, as in "high chair" or "sweet potato".
CLASSIFYING_ADJECTIVES = build_word_set("""canine equine feline hot high sweet soft french solar
    remote mobile electric stuffed fried dried male female adult""")
